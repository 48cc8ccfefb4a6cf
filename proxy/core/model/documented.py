"""Rules and mends are their own manual: a docstring is a one-line summary, and then paragraphs, some with a label."""


class Documented:
    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def paragraph(cls, label: str) -> str:
        """The docstring's paragraph that opens with `label`, on one line."""
        paragraphs = (
            " ".join(paragraph.split()) for paragraph in (cls.__doc__ or "").split("\n\n")
        )
        return (
            next(paragraph for paragraph in paragraphs if paragraph.startswith(label))
            .removeprefix(label)
            .strip()
        )
