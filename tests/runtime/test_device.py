import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime import device
from dgdeploy.runtime.device import Gpu, find_driver, has_hardware, require_driver_for, resolve_device
from tests.hollow_cuda import on_hollow_gpus
from tests.runtime.simulated_machine import AGX_ORIN, H100, ORIN_NANO, RTX_4090, machine, no_gpu


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error():
    for setting in (no_gpu(), machine(init_status=device.NO_DEVICE), machine(H100, visible="", hardware=True)):
        with setting:
            assert resolve_device("auto") == "cpu"
            with pytest.raises(DgdeployError, match="needs an NVIDIA GPU, but"):
                resolve_device("cuda")


def test_gpus_are_described_and_chosen_by_number():
    with machine(RTX_4090, H100, cuda_version=12060):
        assert [resolve_device(name) for name in ("auto", "cuda", "cuda:1", "cpu")] == [
            "cuda:0",
            "cuda:0",
            "cuda:1",
            "cpu",
        ]
        assert find_driver().gpus[1] == Gpu("H100", "9.0", 24 * 2**30, 132)
        with pytest.raises(DgdeployError, match=r"no GPU cuda:2.*cuda:1 \(H100\)"):
            resolve_device("cuda:2")


def test_orins_differ_by_their_multiprocessors_and_their_board(tmp_path, monkeypatch):
    monkeypatch.setattr(device, "BOARD_MODEL", tmp_path / "model")
    with machine(AGX_ORIN, ORIN_NANO):
        assert [(gpu.multiprocessors, gpu.board) for gpu in find_driver().gpus] == [(16, None), (8, None)]
    device.BOARD_MODEL.write_bytes(b"NVIDIA Jetson AGX Orin Developer Kit\0")
    with machine(AGX_ORIN, H100):
        assert [gpu.board for gpu in find_driver().gpus] == ["NVIDIA Jetson AGX Orin Developer Kit", None]


@pytest.mark.parametrize(
    "setting",
    [{"installed": False, "hardware": True}, {"init_status": 803}, {"init_status": 100, "hardware": True}],
    ids=["no driver", "driver mismatch", "kernel module not loaded"],
)
def test_an_unusable_gpu_is_an_error_unless_the_cpu_is_asked_for(setting):
    with machine(**setting):
        assert resolve_device("cpu") == "cpu"
        with pytest.raises(DgdeployError, match=r"cannot be used.*--device cpu"):
            resolve_device("auto")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:x", "cpu:0", "", "cuda:0\n", 0])
def test_a_mistyped_device_is_an_error(name):
    with pytest.raises(DgdeployError, match="There is no device"):
        resolve_device(name)


def test_only_a_later_major_version_of_cuda_needs_a_newer_driver():
    with machine(H100, cuda_version=12020):
        for version in ("12.8", "11.8", "", None):
            require_driver_for("torch", version)
        with pytest.raises(DgdeployError, match=r"torch is built for CUDA 13\.0, and the driver supports only 12\.2"):
            require_driver_for("torch", "13.0")


PCI_GPU = {"sys/bus/pci/devices/a/vendor": "0x10de\n", "sys/bus/pci/devices/a/class": "0x030200\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, False),
        (PCI_GPU, True),
        (PCI_GPU | {"sys/bus/pci/devices/a/class": "0x060400\n"}, False),  # one of NVIDIA's bridges
        (PCI_GPU | {".dockerenv": ""}, False),
        ({"dev/nvidia3": "", ".dockerenv": ""}, True),
    ],
)
def test_hardware_is_seen_without_a_driver(tmp_path, monkeypatch, files, expected):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert has_hardware(tmp_path) == expected


def test_the_drivers_constants_are_those_of_nvidias_bindings():
    api = pytest.importorskip("cuda.bindings.driver")
    assert api.CUresult.CUDA_ERROR_STUB_LIBRARY == device.STUB_LIBRARY
    assert api.CUresult.CUDA_ERROR_NO_DEVICE == device.NO_DEVICE
    assert api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR == device.CAPABILITY_MAJOR
    assert api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR == device.CAPABILITY_MINOR
    assert api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT == device.MULTIPROCESSORS
    assert api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_INTEGRATED == device.INTEGRATED


def descriptions():
    """The first GPU, by the driver and by PyTorch."""
    import torch

    gpu, known = find_driver().gpus[0], torch.cuda.get_device_properties(0)
    capability = f"{known.major}.{known.minor}"
    return gpu, Gpu(known.name, capability, known.total_memory, known.multi_processor_count, gpu.board)


def test_the_calls_fit_a_library_compiled_against_nvidias_header():
    ours, pytorchs = on_hollow_gpus(descriptions)
    assert ours == pytorchs


@pytest.mark.gpu
def test_a_real_gpu_is_described_as_pytorch_describes_it():
    ours, pytorchs = descriptions()
    assert ours == pytorchs
