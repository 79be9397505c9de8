"""The administrator's commands: install, uninstall and doctor."""
