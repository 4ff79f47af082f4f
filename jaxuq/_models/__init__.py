"""Running a function or a simulator over many points."""
