"""The collectors that come with the package."""
