"""t-SNE, apart from all else, so that a child process can run it without loading FAISS."""

from featx.arrays import Floats


def t_sne(points: Floats, method: str) -> Floats:
    from sklearn.manifold import TSNE

    perplexity = min(20, (len(points) - 1) / 3)
    layout = TSNE(perplexity=perplexity, max_iter=500, method=method, angle=0.8, random_state=0)
    return layout.fit_transform(points)
