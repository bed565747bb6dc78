"""The values that users get back: footprints, measurements and the reasons in a plan."""
