"""Process-wide settings, errors, devices, progress and files. Imports nothing else of the package."""
