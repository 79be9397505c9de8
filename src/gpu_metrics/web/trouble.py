"""What a page says in place of what was asked for."""


class Trouble(Exception):
    """A view raises it, and the answer is a plain page that says what happened and what to do."""

    def __init__(self, status: int, title: str, happened: str, remedy: str) -> None:
        super().__init__(title)
        self.status, self.title, self.happened, self.remedy = status, title, happened, remedy


class Refusal(Trouble):
    """For a stranger, whose page tells nothing of the user or the site."""


def settings_unread(why: str) -> Trouble:
    remedy = "Show this line to your cluster's administrators."
    return Trouble(503, "The site's settings cannot be read", why, remedy)


def store_down(why: str) -> Trouble:
    return Trouble(
        503,
        "The store cannot be read",
        f"The store is the shared folder that keeps jobs' figures. Just now: {why}",
        "Try again in a few minutes. If it lasts, tell your cluster's administrators.",
    )
