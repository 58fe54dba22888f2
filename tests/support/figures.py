"""Reading figures in tests."""


def legend(ax):
    """List the labels of a legend, each on one line."""
    return [" ".join(text.get_text().split()) for text in ax.get_legend().get_texts()]
