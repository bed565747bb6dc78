"""Puts a `schedule` argument into a form that can be hashed and sent to another process."""


def text_of(schedule: object) -> str:
    """Takes a Plan, a Schedule, its text or None. With None, none of the scheduling code is imported."""
    if schedule is None:
        return ""
    from schedopt.api.schedule import as_schedule

    return str(as_schedule(getattr(schedule, "schedule", schedule)))
