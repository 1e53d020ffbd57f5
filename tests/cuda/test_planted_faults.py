"""The emulator has to notice what would go wrong on a card."""

import re

import pytest

from tensorkiln.errors import GpuError
from tests.cuda.networks import dense_layers
from tests.support import Net, assert_close, compile_for, normal

FAULTS = {
    "no wait for copies": (r"tk_wait_for_copies\(1\);", ""),
    "a wait for too few copies": (r"tk_wait_for_copies\(1\)", "tk_wait_for_copies(2)"),
    "no barrier in a step": (r"(tk_wait_for_copies\(1\);\s+)tk_barrier\(\);", r"\1"),
    "no barrier before the sums": (
        r"(?m)^    tk_barrier\(\);(?=(?:(?!barrier)[\s\S])*tile1\[.*\] = )",
        "",
    ),
    "no barrier after the sums": (r"(?s)(tile\w*\[[^;]*= .*?)tk_barrier\(\);", r"\1"),
    "a barrier for some threads": (r"tk_barrier\(\);", "if (thread < 32) tk_barrier();"),
    "no zeros beyond the depth": (r"(tk_copy_piece\(.*\]), .*\);", r"\1, true);"),
    "a piece that is not aligned": (r"(tk_copy_piece\([^,]*, )&", r"\1 1 + &"),
    "a small product left out": (r"tk_multiply_tf32\(&small[^;]*;", ""),
    "too little shared memory": (r"tk_shared \+ 0", "tk_shared + 1024"),
    "a run that is not aligned": (r"(tk_store_run<4>\()&", r"\1 1 + &"),
    "a shuffle with the wrong lane": (r"tk_shuffle_xor\(16,", "tk_shuffle_xor(8,"),
    "a shuffle for some lanes": (r"tk_shuffle_xor\(16, (\w+)\)", r"(thread ? \g<0> : \1)"),
}


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_fault_in_a_kernel_shows(fault, emulator, monkeypatch, in_both_orders):
    def plant(source):
        header, kernels = source.rsplit("#endif", 1)
        changed = re.sub(*FAULTS[fault], kernels)
        assert changed != kernels
        return f"{header}#endif{changed}"

    monkeypatch.setattr(emulator, "change_source", fault and plant)
    monkeypatch.setattr(emulator, "checks_with_nvrtc", False)
    net, outputs, expected = dense_layers([(1, 200, 3), (40, 1000, 24)])
    model = compile_for(net.model(*outputs))
    if fault is None:
        return assert_close(in_both_orders(model, net.feeds), expected)
    with pytest.raises((AssertionError, GpuError)):
        assert_close(in_both_orders(model, net.feeds), expected)
    return None


def test_a_store_beyond_the_workspace_shows(emulator, monkeypatch):
    monkeypatch.setattr(emulator, "change_source", lambda x: re.sub(r"< 640\b", "< 768", x))
    net = Net()
    with pytest.raises(GpuError, match="illegal memory access"):
        net.run(net.Relu(net.input(normal(640))))
