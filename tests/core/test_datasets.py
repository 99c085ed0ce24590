"""Dataset readers, downloads, stand-ins and their error messages."""

import functools
import hashlib
import http.server
import pickle
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.io
import torchvision

from headway_spaces.errors import SpecError
from headway_workers.datasets import cifar10, curves, faces, mnist, shakespeare
from headway_workers.datasets.files import DataError
from support.in_process import MISSING_DIRECTORY, plan_spec_dict


@pytest.mark.parametrize("name", ["curves", "faces"])
def test_inaccessible_directory_raises_instead_of_using_the_stand_in(tmp_path, name):
    (tmp_path / name).symlink_to(name)  # a symlink loop, because permissions do not apply to root
    with pytest.raises(SpecError, match="Cannot access"):
        plan_spec_dict({"benchmark": name}, tmp_path)


def compute_pca_error(train, test, component_count):
    mean = train.mean(0)
    deviations = train - mean
    axes = np.linalg.eigh(deviations.T @ deviations)[1][:, -component_count:]
    return (np.square(test - mean).sum() - np.square((test - mean) @ axes).sum()) / len(test)


@pytest.fixture
def file_server(tmp_path):
    """Serves a directory on loopback, and records the requested paths."""
    directory, requested_paths = tmp_path / "document_root", []
    directory.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=directory))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield directory, f"http://127.0.0.1:{server.server_port}/", requested_paths
    server.shutdown()
    server.server_close()


def test_mnist_matches_published_mean_image_and_pca_errors(real_data_directory):
    train, test = (images / np.float32(255) for images in mnist.read_images(None, real_data_directory))
    total_variance = sum(columns.var(0, dtype=float).sum() for columns in np.hsplit(train, 28))
    assert total_variance == pytest.approx(52.7, abs=0.05)
    assert compute_pca_error(train, test, 30) == pytest.approx(13.87, abs=0.01)


def test_bias_only_autoencoder_converges_to_the_mean_image_error(real_data_harness):
    spec = {
        "benchmark": {"name": "mnist-autoencoder", "layers": [1]},
        "optimizer": "cm",
        "mu_max": 0.9,
        "init": "zeros",
    }
    spec |= {"epsilon": 1, "epsilon_schedule": "cosine", "updates": 800, "eval_at": 800, "finish": 0}
    result = real_data_harness.run_sweep(spec | {"momentum_schedule": "constant"})
    assert result.best[0].mean == pytest.approx(52.7, abs=0.06)


@pytest.mark.slow
def test_logistic_optimum_matches_the_reference_value(real_data_harness):
    spec = {"benchmark": "mnist-logreg", "optimizer": "sgd", "epsilon": 1e-30, "updates": 1, "seeds": 1}
    metrics = real_data_harness.run_sweep(spec).cells[0].runs[0].metrics
    assert metrics["objective"] == pytest.approx(np.log(10))
    assert metrics["objective"] - metrics["excess_risk"] == pytest.approx(0.543855, abs=1e-6)


def test_curves_stand_in_matches_the_original_baseline_errors():
    train, test = curves.read_images(curves.describe_dataset(MISSING_DIRECTORY), MISSING_DIRECTORY)
    assert (train.shape, test.shape) == ((20_000, 784), (10_000, 784))
    assert (train.min(), train.max()) == (0, 1)
    assert train.var(0, dtype=float).sum() == pytest.approx(16.0, abs=0.2)
    assert compute_pca_error(train, train, 18) == pytest.approx(5.8, abs=0.1)


def test_faces_stand_in_matches_the_original_pca_errors(real_data_directory):
    train, test = faces.generate_patches(faces.read_photographs(real_data_directory), 30)
    assert (len(train), len(test)) == (7500, 3000)
    assert [compute_pca_error(train, split, 30) for split in (train, test)] == pytest.approx([119, 147], rel=0.01)


@pytest.mark.parametrize(
    ("name", "relative_path", "build_variables"),
    [
        (
            "curves",
            "curves/digs3pts_1.mat",
            lambda draw_array: {"bdata": draw_array(40, 784), "bdatatest": draw_array(16, 784)},
        ),
        ("faces", "faces/newfaces_rot_single.mat", lambda draw_array: {"newfaces_single": draw_array(625, 64)}),
    ],
)
def test_original_file_replaces_the_stand_in_and_changes_the_cache_key(harness, name, relative_path, build_variables):
    spec = {"benchmark": {"name": name, "layers": [2]}, "optimizer": "sgd", "epsilon": 1e-30, "init": "zeros"}
    spec |= {"updates": 1, "batch_size": 8}
    assert "stand-in" in plan_spec_dict(spec).notes[0]
    path = harness.settings.data_dir / relative_path
    path.parent.mkdir(parents=True)
    for seed in (0, 1):
        variables = build_variables(lambda *shape: np.random.default_rng(seed).random(shape))  # noqa: B023
        scipy.io.savemat(path, variables)
        result = harness.run_sweep(spec)
        if name == "curves":
            splits = (variables["bdata"] - 0.5, variables["bdatatest"] - 0.5)
        else:
            splits = (variables["newfaces_single"].T[:40], variables["newfaces_single"].T[48:])
        errors = [result.cells[0].runs[0].metrics[metric] for metric in ("train_error", "test_error")]
        assert errors == pytest.approx([np.square(split).sum(1).mean() for split in splits], rel=1e-5)
        assert not result.notes
        assert "data" not in result.best[0].published[0].differs

    sweep_id = harness.submit(spec | {"updates": 2})
    path.write_bytes(b"not a matrix")
    harness.worker._context = harness.worker._task_key = None
    harness.train_all_slices()
    assert f"{path} on " in harness.service.get_result(sweep_id).error
    with pytest.raises(SpecError, match=f"{path} is corrupt .* replace it with {path.name}"):
        plan_spec_dict(spec, harness.settings.data_dir)


def test_concurrent_workers_download_mnist_once(real_data_directory, file_server, tmp_path, monkeypatch):
    directory, url, requested_paths = file_server
    shutil.copytree(real_data_directory / "MNIST/raw", directory / "raw", copy_function=shutil.copyfile)
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [f"{url}raw/"])
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(mnist.read_arrays, [tmp_path / "data"] * 3))
    # For each file, torchvision sends a redirect probe and a download request.
    assert (len(set(requested_paths)), len(requested_paths)) == (4, 8)
    reference = torchvision.datasets.MNIST(tmp_path / "data")
    for images, labels, *_ in results:
        np.testing.assert_array_equal(images, reference.data.flatten(1))
        np.testing.assert_array_equal(labels, reference.targets)


def test_shakespeare_is_downloaded_and_split(real_data_directory, file_server, tmp_path, monkeypatch):
    directory, url, _ = file_server
    shutil.copyfile(real_data_directory / "shakespeare/input.txt", directory / "input.txt")
    monkeypatch.setattr(shakespeare, "_URL", f"{url}input.txt")
    train, val = shakespeare.read_tokens(tmp_path / "data")
    assert (len(train), len(val), train[:5].tolist()) == (1_003_854, 111_540, [18, 47, 56, 57, 58])  # "First"
    assert (tmp_path / "data/shakespeare/input.txt").is_file()


def test_missing_or_corrupt_file_error_names_the_path_and_origin(file_server, harness, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [file_server[1]])
    monkeypatch.setattr(faces, "_OLIVETTI_URL", file_server[1] + "missing")
    path = harness.settings.data_dir / "MNIST/raw/train-images-idx3-ubyte.gz"
    result = harness.run_sweep({"benchmark": "mnist-logreg", "seeds": 1})
    assert result.state == "failed"
    assert f"{path} is missing and could not be downloaded" in result.error
    assert "Copy MNIST's train-images-idx3-ubyte.gz to that path" in result.error
    path.write_bytes(b"\x1f\x8b truncated")
    with pytest.raises(DataError, match=f"{path} is corrupt"):
        mnist.read_arrays(harness.settings.data_dir)
    with pytest.raises(DataError, match=r"Copy olivettifaces\.mat from"):
        faces.read_photographs(harness.settings.data_dir)


def test_cifar_is_downloaded_with_torchvision(file_server, tmp_path, monkeypatch):
    directory, url, _ = file_server
    dataset = torchvision.datasets.CIFAR10
    pixels = np.random.default_rng(0).integers(256, size=(4, 3072), dtype=np.uint8)
    (directory / dataset.base_folder).mkdir()

    def write_pickle(name, content):
        (directory / dataset.base_folder / name).write_bytes(pickle.dumps(content))
        return hashlib.md5(pickle.dumps(content)).hexdigest()

    for split, name, rows in (("train_list", "data_batch_1", slice(3)), ("test_list", "test_batch", slice(3, 4))):
        monkeypatch.setattr(
            dataset, split, [[name, write_pickle(name, {"data": pixels[rows], "labels": [1, 2, 3, 4][rows]})]]
        )
    monkeypatch.setitem(dataset.meta, "md5", write_pickle("batches.meta", {"label_names": list("0123456789")}))
    with tarfile.open(directory / dataset.filename, "w:gz") as archive:
        archive.add(directory / dataset.base_folder, dataset.base_folder)
    monkeypatch.setattr(dataset, "url", url + dataset.filename)
    monkeypatch.setattr(dataset, "tgz_md5", hashlib.md5((directory / dataset.filename).read_bytes()).hexdigest())

    images, labels, _, test_labels = cifar10.read_arrays(cifar10.describe_dataset(tmp_path / "data"), tmp_path / "data")
    np.testing.assert_array_equal(images, pixels[:3].reshape(3, 3, 32, 32).transpose(0, 2, 3, 1))
    assert (labels.tolist(), test_labels.tolist()) == ([1, 2, 3], [4])


def test_plan_notes_report_a_cifar_subset(real_data_directory):
    (note,) = plan_spec_dict({"benchmark": "cifar10-resnet18"}, real_data_directory).notes
    assert "4,000 training and 1,000 test images" in note
