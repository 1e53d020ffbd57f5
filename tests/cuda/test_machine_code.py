"""What NVRTC makes of the kernels. None of it is run."""

import re
import subprocess

import pytest

from tensorkiln.cuda.kernels import tiling
from tensorkiln.toolchain import nvrtc
from tensorkiln.workbench.demo_model import demo_model
from tests.cuda.emulation import nvidia_program
from tests.cuda.networks import dense_layers, small_cnn
from tests.support import compile_for


@pytest.fixture
def instructions(monkeypatch, tmp_path):
    """Compiles a model, checks that no kernel spills, and gives each kernel's assembly."""

    def cubin(source, architecture):
        code, log = nvrtc.compiled(source, architecture)
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"} and "serialized" not in log
        (tmp_path / "kernels.cubin").write_bytes(code)
        return code

    def of(proto, **options):
        compile_for(proto, library="source", **options)
        command = [nvidia_program("nvdisasm"), "-c", tmp_path / "kernels.cubin"]
        parts = re.split(r"(?m)^\.text\.(\w+):", subprocess.check_output(command, text=True))
        return dict(zip(parts[1::2], parts[2::2]))

    monkeypatch.setattr(nvrtc, "cubin", cubin)
    return of


@pytest.mark.parametrize("capability", [80, 90, 120])
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_products_use_tensor_cores_and_kernels_wait_before_they_load(
    capability, precision, instructions
):
    options = {"target": f"cuda-sm_{capability}", "precision": precision}
    (cnn, outputs), wanted = small_cnn(), "TF32" if precision == "float32" else "x16.F32|816.F32"
    kernels = instructions(demo_model(), dims={"batch": 32}, **options)
    kernels |= instructions(cnn.model(*outputs), dims={"n": 8}, **options)
    products = [text for name, text in kernels.items() if re.search("dense|attention", name)]
    assert len(products) >= 5 and all(re.search(f"HG?MMA.*({wanted})", x) for x in products)
    assert sum("MMA" in text for name, text in kernels.items() if "conv" in name) == 5
    assert sum(bool(re.search(r"STG\.E\.(64|128)", x)) for x in products) >= 4
    for text in kernels.values() if capability >= 90 else ():
        before_waiting, _ = text.split("ACQBULK")
        assert not re.search(r"\b(LDG|STG|LD\.|ST\.)", before_waiting)
        assert not re.search(r"LDG\S*CONSTANT", text)


@pytest.mark.parametrize("chosen", tiling.BY_WARPGROUPS[::3], ids=lambda x: x.name)
def test_hopper_multiplies_by_warpgroups(chosen, instructions, monkeypatch):
    monkeypatch.setattr(tiling, "chosen", lambda *_: chosen)
    net, outputs, _ = dense_layers([(512, 768, 768)])
    kernels = instructions(net.model(*outputs), target="cuda-sm_90", precision="bfloat16")
    assert sum("HGMMA" in text for text in kernels.values()) == 1
    assert any("UTMALDG" in text for text in kernels.values()) == chosen.gains_from_boxes(768)
