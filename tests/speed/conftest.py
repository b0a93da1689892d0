import os

import pytest
import torch

from pipeline.backends.torch import module, network, program, recording, recurrent, self_test, sequences
from tests.support.cudnn import cudnn_on_the_cpu

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def forget_self_tests():
    for cached in (recurrent._triton_works, recurrent._cudnn_works, sequences._triton_works):
        cached.cache_clear()
    self_test._reported.clear()


@pytest.fixture
def gpu_path(monkeypatch):
    """The CPU takes a GPU's path, with a stand-in for cuDNN. Gives the weight buffer of each call to that."""
    for each in (module, network, program, recording, recurrent, self_test, sequences):
        monkeypatch.setattr(each, "is_gpu", lambda device: True)
    forget_self_tests()
    with cudnn_on_the_cpu() as buffers:
        yield buffers
    forget_self_tests()
