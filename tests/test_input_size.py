"""`--size`, and the NAME@SIZE that stands for it."""

import numpy as np
import pytest
import timm
import torch
from helpers import cli, cli_error, cli_json, cosines, photo

import featx


@pytest.fixture
def timm_weights(once):
    def get_weights(name):
        def write_weights(file):
            torch.manual_seed(0)
            torch.save(timm.create_model(name, num_classes=0).state_dict(), file)

        return once(f"{name}-size.pth", write_weights)

    return get_weights


@pytest.mark.parametrize(("name", "options"), [("test_resnet", {}), ("test_vit", {"img_size": 96})])
def test_vectors_at_another_size_are_timms(timm_weights, name, options):
    weights = timm_weights(name)
    overlay = {"file": str(weights), "num_classes": 0}
    network = timm.create_model(
        name, True, pretrained_cfg_overlay=overlay, num_classes=0, **options
    )
    config = timm.data.resolve_model_data_config(network) | {"input_size": (3, 96, 96)}
    images = [photo(title) for title in ("chelsea", "astronaut", "coffee")]
    with torch.inference_mode():
        batch = torch.stack(list(map(timm.data.create_transform(**config), images)))
        expected = network.eval()(batch).numpy()
    actual = featx.Extractor(f"timm/{name}", weights=weights, size=96).transform(images)
    # Random weights give all images similar vectors, so their differences are compared too.
    assert cosines(actual, expected).min() >= 0.9999
    assert cosines(actual - actual.mean(0), expected - expected.mean(0)).min() >= 0.99


def test_a_store_keeps_its_size_and_refuses_another(tmp_path, photos, timm_weights):
    """A convolutional network has the same weights and the same width at every size."""
    options = "--model", "timm/test_resnet", "--weights", timm_weights("test_resnet")
    small, native, classifier = tmp_path / "small", tmp_path / "native", tmp_path / "classifier"
    cli("extract", photos, small, *options, "--size", 96)
    cli("extract", photos, native, *options, "--size", 160)
    assert cli_json("info", small)["model"] == "timm/test_resnet@96"
    assert cli_json("info", native)["model"] == "timm/test_resnet"
    for arguments in [], options, ["--size", 96]:
        cli("extract", photos, small, *arguments)
    assert "cannot be mixed with timm/test_resnet@64" in cli_error(
        "extract", photos, small, "--size", 64
    )
    assert "cannot be mixed" in cli_error("extract", photos, native, "--size", 96)
    assert featx.query(small, photo().resize((9, 9)), 1)["similarity"].notna().all()
    cli("fit", small, classifier)
    assert len(cli_json("predict", classifier, photos)) == 18
    assert "@96" in cli_error("predict", classifier, native)
    cli("extract", photos, small, "--size", 160, "--replace")
    np.testing.assert_allclose(
        featx.Store(small).features(), featx.Store(native).features(), atol=1e-4
    )
    assert len(cli_json("predict", classifier, photos)) == 18


def test_compare_weighs_sizes_and_its_choice_can_be_extracted(tmp_path, drawings, tiny):
    table = featx.compare(drawings, models=[f"{tiny}@48:pool5", f"{tiny}:pool5"], shots=1)
    assert table["model"].tolist()[:2] == [f"{tiny.name}@48", tiny.name]
    options = featx.compare(drawings, models=f"{tiny}:pool5", size=48, shots=1).attrs["options"]
    store = featx.extract(drawings, tmp_path / "s", **options)
    assert store.spec.input_view.size == (48, 48)


def test_a_size_that_the_model_cannot_take_is_refused(tmp_path, photos, tiny, siglip, timm_weights):
    command = "extract", photos, tmp_path / "s"
    vit = "--model", "timm/test_vit", "--weights", timm_weights("test_vit")
    assert "multiple of 16 for timm/test_vit, such as 96 or 112" in cli_error(
        *command, *vit, "--size", 100
    )
    assert "--layer pool5" in cli_error(*command, "--weights", tiny, "--size", 64)
    assert "takes only 32 px" in cli_error(*command, "--weights", siglip, "--size", 64)
    for size in (0, -5, 100_000):
        assert "must be in [32, 1024]" in cli_error(*command, "--size", size)
    assert "disagree" in cli_error(*command, "--model", "dinov2@168", "--size", 448)
    assert not (tmp_path / "s").exists()


def test_a_users_module_gets_the_size():
    assert featx.Extractor(torch.nn.Flatten(), size=40).transform([photo()]).shape == (
        1,
        3 * 40 * 40,
    )
