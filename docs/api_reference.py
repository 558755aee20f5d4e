"""Prints docs/api.md. `make docs` saves it."""

import inspect
import re
import textwrap

import featx

METHODS = {
    "Store": ["features", "to_frame"],
    "Classifier": ["predict", "predict_proba", "save", "load"],
    "Extractor": ["fit", "transform", "get_feature_names_out"],
    "FewShotClassifier": ["fit", "predict", "predict_proba", "decision_function"],
}
NOT_CALLED = ("Classifier", "FeatxError")


def public():
    """Functions first, and each class before its methods."""
    items = {}
    for name in sorted(featx.__all__, key=lambda name: name[0].isupper()):
        items[name] = getattr(featx, name)
        items |= {f"{name}.{one}": getattr(items[name], one) for one in METHODS.get(name, [])}
    return items


def call(name, item):
    parameters = inspect.signature(item).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(bare)}", 96, subsequent_indent="    ")


def markdown(heading, body):
    if heading == "Examples":
        return f"```pycon\n{body}\n```"
    entries = re.findall(r"(?m)^(\S.*)((?:\n .*)*)", body)
    rows = [(f"`{name}`", " ".join(text.split())) for name, text in entries]
    if heading == "Returns":
        return textwrap.fill(f"Returns {rows[0][0]}. {rows[0][1]}", 104)
    lines = [(heading[:-1], "Meaning"), ("---", "---"), *rows]
    return "\n".join(f"| {name} | {text} |" for name, text in lines)


def main():
    print(
        "# Python reference\n\nThis page is made from the docstrings by `make docs`. Its examples"
    )
    print("assume a folder `photos/`, a picture `cat.jpg`, and:\n")
    print('```python\nimport featx\n\nstore = featx.extract("photos/", "photos.featx")')
    print("classifier = featx.fit(store)\n```")
    for name, item in public().items():
        summary, *sections = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(item))
        print(f"\n{'###' if '.' in name else '##'} {name}")
        if name not in NOT_CALLED:
            print(f"\n```text\n{call(name, item)}\n```")
        print(f"\n{summary}")
        for heading, body in zip(sections[::2], sections[1::2], strict=True):
            print(f"\n{markdown(heading, body.replace('  # doctest: +SKIP', ''))}")


if __name__ == "__main__":
    main()
