import pytest

from benchmarks.inference import Rivals
from benchmarks.workloads import WORKLOADS


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["towers", "horizons", "clicks", "text_ragged"])
def test_a_baseline_computes_what_its_spec_does(name, tmp_path):
    workload = WORKLOADS[name]
    rivals = Rivals(workload, "cpu", tmp_path)
    eager, _, ours = (task(0) for task in rivals.tasks(workload.batches(rivals.graph, 3, 1)))
    assert len(ours) == len(eager) == len(rivals.graph.outputs)
    assert ours[-1] == pytest.approx(eager[-1], abs=1e-5)
