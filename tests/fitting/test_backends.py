"""How the core reaches the backends, and what it lends them."""

import subprocess
import sys

import numpy as np
import pytest

from noiseid.fitting.conditioner import NETWORK, Conditioner, SlotTerm
from noiseid.fitting.encoding import Basis, NumericParent


def output_of(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


def test_the_kit_for_backends_imports_none():
    program = (
        "import sys, noiseid.fitting.fit, noiseid.fitting.scalar\n"
        "print([name for name in sys.modules if name.startswith(('noiseid_', 'torch'))])"
    )
    assert output_of(program) == "[]\n"


@pytest.mark.parametrize("absent", ["torch", "nflows"])
def test_a_missing_extra_gives_its_install_command_and_spares_the_linear_backend(absent):
    program = f"""
import sys
sys.modules[{absent!r}] = None
import noiseid as ni
from noiseid.fitting.backends import find
print(find("linear").name)
try:
    find("affine")
except ni.NoiseIdError as error:
    print(error)
"""
    linear, refusal = output_of(program).splitlines()
    assert linear == "linear"
    assert 'pip install ".[flows]"' in refusal


def test_a_conditioner_leaves_no_activations_in_its_design():
    x = np.linspace(-2, 2, 9)
    weights = {SlotTerm("hidden", Basis("line", 0)): np.ones((2, 1)), SlotTerm("location", NETWORK): np.ones((1, 2))}
    conditioner = Conditioner((NumericParent.of("x", x),), weights)
    design = conditioner.design({"x": x}, len(x))
    assert conditioner(design).keys() == {"location"}
    assert NETWORK not in design
