"""Under real Ray, every benchmark and every example gives the same curves on a GPU as on the CPU.

One server trains all the selected cases concurrently. A case is skipped if its data, package or model is missing.
"""

import importlib.util
import os
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.cost_model import MIN_FUSED_UPDATES
from support.processes import ROOT, Server
from support.small_datasets import write_small_datasets

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

GPUS_PER_STACK = 0.25
TRIAL_SPEC = {"lr": 0.03, "epochs": 2, "seeds": [1]}
BASE_SPEC = {"optimizer": "nag", "mu_max": 0.9, "epsilon": [1e-4, 1e-5], "seeds": 2, "precision": "float64"}
BASE_SPEC |= {"epsilon_schedule": "cosine", "warmup": 0, "batch_size": 4, "updates": 12, "eval_at": [6, 12]}
SMALL_GPT = {"name": "char-gpt", "width": 8, "depth": 1}
SMALL_RNN = {"length": 21, "hidden": 12}
BENCHMARK_OPTIONS = {
    "char-gpt": SMALL_GPT,
    "cifar10-resnet18": {"width": 4, "cases": 32},
    "cifar10-resnet34": {"width": 4, "cases": 32},
    "mnist-autoencoder": {"layers": [16, 4], "cases": 64},
    **dict.fromkeys(("addition", "multiplication", "memorization-5", "memorization-20"), SMALL_RNN),
}
EXAMPLE_FIELDS = {
    "mlp": {"benchmark": "spirals"},
    "convnet": {"benchmark": {"name": "digits", "dropout": 0}},
    "transformer": {"benchmark": "python-manual", "optimizer": "adamw"},
    "lstm": {"benchmark": {"name": "sequence-maximum", "width": 8}, "optimizer": "adamw"},
    "lightning_module": {"benchmark": "denoiser", "optimizer": "adamw"},
    "lora": {"benchmark": {"name": "lora", "sentence_count": 10}, "optimizer": "adamw", "seeds": 1},
    "resnet": {"benchmark": {"name": "resnet", "image_size": 40}, "seeds": 1},
    "signum": {"benchmark": "spirals", "optimizer": "signum"},
    "soap": {"benchmark": "spirals", "optimizer": {"name": "soap", "precondition_frequency": 4}},
    "schedule_free": {"benchmark": "spirals", "optimizer": "schedule-free", "epsilon_schedule": "constant"},
    "lbfgs": {"benchmark": "spirals", "optimizer": "lbfgs", "epsilon": 1, "batch_size": 2000, "mu_max": None}
    | {"epsilon_schedule": "constant", "updates": 2, "eval_at": [1, 2]},
}
SPECS = {name: BASE_SPEC | {"benchmark": {"name": name, **BENCHMARK_OPTIONS.get(name, {})}} for name in BENCHMARKS}
for example, fields in EXAMPLE_FIELDS.items():
    SPECS[example] = {key: value for key, value in (BASE_SPEC | fields).items() if value is not None}
SPECS["trial"] = TRIAL_SPEC | {"benchmark": "digits-loop"}
SPECS["script"] = TRIAL_SPEC | {"benchmark": {"name": "sweep", "width": 32}}
# The Triton kernels need float32 and long runs. The rates are small, so that training does not amplify rounding errors.
KERNEL_FIELDS = {"precision": "float32", "updates": MIN_FUSED_UPDATES, "eval_at": [12, MIN_FUSED_UPDATES]}
SPECS["dense-kernels"] = SPECS["curves"] | KERNEL_FIELDS | {"benchmark": {"name": "curves", "layers": [40, 6]}}
SPECS["rnn-kernels"] = SPECS["addition"] | KERNEL_FIELDS
# These sweeps are too short for a worker to try `cuda_graphs`, so they also run with that backend forced.
GRAPH_CASES = {*EXAMPLE_FIELDS, "char-gpt", "cifar10-resnet18"}
# SOAP computes its eigenvectors in float32, with another solver on each device. The LoRA loss is a float32 too.
TOLERANCES = {"soap": 1e-3, "lora": 1e-5, "dense-kernels": 1e-3, "rnn-kernels": 1e-3}

# The CPU and CUDA have different random generators, so the copies of these examples draw nothing on the device.
SOURCE_REPLACEMENTS = {
    "lstm.py": ("dropout=0.1", "dropout=0.0"),
    "lightning_module.py": ("0.1 * torch.randn_like", "0.1 * torch.ones_like"),
    "lora.py": ("from_pretrained(NAME)", "from_pretrained(NAME, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)"),
}
REQUIRED_PACKAGES = {"lightning_module": ("lightning", "sklearn"), "lora": ("peft",), "resnet": ("timm",)}
REQUIRED_PACKAGES |= {"soap": ("pytorch_optimizer",), "schedule_free": ("schedulefree",)}
REQUIRED_PACKAGES |= dict.fromkeys(("convnet", "trial", "script"), ("sklearn",))
REQUIRED_MODELS = {"lora": "distilbert/distilgpt2", "resnet": "timm/resnet18.a1_in1k"}
DEVICE_PLUGIN_SOURCE = """
import torch
from headway import Task, benchmark

@benchmark(goals={"is_cuda": "maximize"})
def device_probe() -> Task:
    data = torch.randn(16, 2), torch.randn(16, 1)
    measures = {"is_cuda": lambda outputs, targets: outputs.new_tensor(float(outputs.is_cuda))}
    return Task(lambda: torch.nn.Linear(2, 1), torch.nn.MSELoss(), train=data, val=data, measures=measures)
"""


def find_skip_reason(name):
    needs_real_data = name in ("resnet", "char-gpt") or name.startswith(("mnist", "cifar10"))
    if needs_real_data and not os.environ.get("HEADWAY_TEST_DATA"):
        return "HEADWAY_TEST_DATA is not set"
    for package in REQUIRED_PACKAGES.get(name, ()):
        if not importlib.util.find_spec(package):
            return f"{package} is not installed"
    if repository := REQUIRED_MODELS.get(name):
        from huggingface_hub import try_to_load_from_cache

        if not isinstance(try_to_load_from_cache(repository, "model.safetensors"), str):
            return f"{repository} is not in Hugging Face's cache"
    return None


def write_plugins(plugin_directory):
    shutil.copytree(ROOT / "examples", plugin_directory)
    shutil.copytree(ROOT / "examples/script", plugin_directory, dirs_exist_ok=True)  # discovery is not recursive
    (plugin_directory / "device_probe.py").write_text(DEVICE_PLUGIN_SOURCE)
    for file_name, (old_text, new_text) in SOURCE_REPLACEMENTS.items():
        source = (plugin_directory / file_name).read_text()
        assert source.count(old_text) == 1
        (plugin_directory / file_name).write_text(source.replace(old_text, new_text))
    return plugin_directory


def write_datasets(data_directory):
    write_small_datasets(data_directory)
    if real_directory := os.environ.get("HEADWAY_TEST_DATA"):
        for name in ("MNIST", "cifar10", "shakespeare"):
            (data_directory / name).symlink_to(Path(real_directory, name).resolve())
        write_images = runpy.run_path(ROOT / "examples/write_images.py")["write_images"]
        write_images(data_directory, data_directory / "images", 20, 10)
    return data_directory


def list_specs(name):
    """Return the spec of the case `name` for the CPU, followed by its specs for the GPU."""
    gpu_spec = SPECS[name] | {"resources": {"gpus": GPUS_PER_STACK}}
    graph_specs = [gpu_spec | {"backend": "cuda_graphs"}] if name in GRAPH_CASES else []
    return [SPECS[name] | {"resources": {"gpus": 0}}, gpu_spec, *graph_specs]


def run_sweep(server, spec):
    """Return the metrics of each run of `spec`, by cell index, seed, update and metric name."""
    sweep_id = server.submit(spec | {"cache": False})
    result, metrics = server.wait_for_result(sweep_id), {}
    assert result["state"] == "succeeded", result
    for index, cell in enumerate(result["cells"]):
        for run in cell["runs"]:
            assert run["state"] == "finished", run
            for point in server.http.get(f"/v1/sweeps/{sweep_id}/runs/{run['id']}").json()["curve"]:
                metrics |= {(index, run["seed"], point["update"], key): x for key, x in point["metrics"].items()}
    return metrics


@pytest.fixture(scope="module")
def gpu_server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    variables = {"HEADWAY_DATA_DIR": str(write_datasets(tmp_path_factory.mktemp("data"))), "HF_HUB_OFFLINE": "1"}
    variables |= {"HEADWAY_PLUGIN_DIR": str(write_plugins(home / "plugins"))}
    with Server(home, HEADWAY_SLICE_SECONDS="0.05", **variables) as server:  # so that most runs resume
        yield server


@pytest.fixture(scope="module")
def futures_by_case(gpu_server, request):
    """The futures of the sweeps of each case that pytest has selected."""
    items = [item for item in request.session.items if "futures_by_case" in item.fixturenames]
    names = [name for item in items if not find_skip_reason(name := item.callspec.params["name"])]
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as executor:
        yield {name: [executor.submit(run_sweep, gpu_server, spec) for spec in list_specs(name)] for name in names}
        executor.shutdown(cancel_futures=True)


@pytest.mark.parametrize(("resources", "expected"), [({}, 1), ({"gpus": GPUS_PER_STACK}, 1), ({"gpus": 0}, 0)])
def test_resources_select_the_device(gpu_server, resources, expected):
    metrics = run_sweep(gpu_server, BASE_SPEC | {"benchmark": "device-probe", "resources": resources})
    assert {value for (*_, name), value in metrics.items() if name == "val_is_cuda"} == {expected}


def test_every_example_has_a_case():
    assert {path.stem for path in (ROOT / "examples").glob("*.yaml")} <= SPECS.keys()


@pytest.mark.parametrize("name", SPECS)
def test_gpu_curves_match_cpu(futures_by_case, name):
    if reason := find_skip_reason(name):
        pytest.skip(reason)
    expected, *gpu_results = (future.result() for future in futures_by_case[name])
    assert len({update for _, _, update, _ in expected}) == 2
    for actual in gpu_results:
        assert actual == pytest.approx(expected, rel=TOLERANCES.get(name, 1e-6))
