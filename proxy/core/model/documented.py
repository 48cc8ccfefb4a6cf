"""Rules and mends are their own manual, which is generated from their docstrings."""


class Documented:
    """A class whose docstring is a summary, and then paragraphs, some with a label."""

    @classmethod
    def summary(cls) -> str:
        first_paragraph, _, _ = (cls.__doc__ or "").partition("\n\n")
        return " ".join(first_paragraph.split())

    @classmethod
    def paragraph(cls, label: str) -> str:
        """The docstring's paragraph that starts with `label`, on one line and without the label."""
        paragraphs = (cls.__doc__ or "").split("\n\n")
        unwrapped = (" ".join(paragraph.split()) for paragraph in paragraphs)
        labelled = (paragraph for paragraph in unwrapped if paragraph.startswith(label))
        return next(labelled).removeprefix(label).strip()
