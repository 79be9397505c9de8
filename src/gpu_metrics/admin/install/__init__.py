"""What install and uninstall write and remove."""
