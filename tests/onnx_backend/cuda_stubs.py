"""Loads ONNX files into onnxruntime's real CUDA provider without a GPU, against stub CUDA libraries.

    python -m tests.onnx_backend.cuda_stubs MODEL.onnx [BATCH.npz]...

It prints, as JSON, what the provider leaves on the host, the copies that it inserts, and what its checks refuse. No
kernel runs, so it says nothing about values or speed. The stubs stay in the process, so give it one of its own.
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

PROVIDER = Path(onnxruntime.__file__).with_name("capi") / "libonnxruntime_providers_cuda.so"
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def _printed(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def load_stubs(folder):
    """Each function that the provider needs returns 0, which is success, unless cuda_stubs.c defines it."""
    functions = defaultdict(set)
    for name, library in re.findall(r"U (_*cu\w+)(?:@(\S+))?", _printed("nm", "-Du", PROVIDER)):
        functions[library or "libcuda.so.1"].add(name)
    # cuDNN is opened at run time, so its functions appear only as strings.
    functions["libcudnn.so.9"] |= {each.decode() for each in re.findall(rb"\0(cudnn[A-Z]\w+)", PROVIDER.read_bytes())}
    for library in {*functions, *re.findall(r"\[(libcu\S+)\]", _printed("readelf", "-d", PROVIDER))}:
        source = folder / "stubs.c"
        source.write_text(
            "".join(f"__attribute__((weak)) long {each}() {{ return 0; }}\n" for each in functions[library])
        )
        sources = source, Path(__file__).with_suffix(".c")
        _printed("gcc", "-shared", "-fPIC", f"-Wl,-soname,{library},--default-symver", *sources, "-o", folder / library)
        ctypes.CDLL(str(folder / library), ctypes.RTLD_GLOBAL)


def _session(model, provider, optimized_file=None):
    """Without a file for the optimised graph, the model is run as it is."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if optimized_file:
        options.optimized_model_filepath = str(optimized_file)
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=[provider], enable_fallback=False)
    assert provider in session.get_providers()
    return session


def placement(path, folder):
    """The copy nodes, and the host's nodes other than the shape arithmetic that onnxruntime keeps there by design."""
    parts = _session(path, CUDA, folder / "optimized.onnx").get_provider_graph_assignment_info()
    on_host = {node.name for part in parts if part.ep_name == CPU for node in part.get_nodes()}
    on_device = {node.name for part in parts if part.ep_name == CUDA for node in part.get_nodes()}
    graph, sizes, strings, others = ir.load(folder / "optimized.onnx").graph, set(), Counter(), Counter()
    texts = {each for each in (*graph.inputs, *graph.initializers.values()) if each.dtype == ir.DataType.STRING}
    for node in graph.all_nodes():
        variables = {each for each in node.inputs if each is not None and not each.is_initializer()}
        if node.op_type.startswith("Memcpy"):
            continue
        if node.op_type in ("Shape", "Size") or (node.name not in on_device and variables <= sizes):
            sizes.update(node.outputs)
        elif node.name in on_host:
            (others if texts.isdisjoint(node.inputs) else strings)[node.op_type] += 1
    copies = [sum(node.op_type.startswith("Memcpy") for node in each) for each in (graph, *graph.subgraphs())]
    return {"copies": copies[0], "copies_in_loops": sum(copies[1:]), "strings": strings, "others_on_host": others}


def _first_turns(graph):
    """The nodes of the main graph, and renamed copies of those of each loop that compute its first turn."""
    for node in graph.node:
        yield node
        if node.op_type == "Loop":
            body = node.attribute[0].g
            own = {each.name for each in body.input} | {name for each in body.node for name in each.output}
            yield onnx.helper.make_node("Sub", [node.input[0]] * 2, [f"first{body.input[0].name}"])
            for given, taken in zip(node.input[1:], body.input[1:], strict=True):
                yield onnx.helper.make_node("Identity", [given], [f"first{taken.name}"])
            for each in body.node:
                names = ([f"first{n}" if n in own else n for n in side] for side in (each.input, each.output))
                yield (copy := onnx.helper.make_node(each.op_type, *names, domain=each.domain))
                copy.attribute.extend(each.attribute)


def _model_of(nodes, inputs, like):
    outputs = [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output if name]
    graph = onnx.helper.make_graph(nodes, "probe", inputs, outputs, like.graph.initializer)
    return onnx.helper.make_model(graph, opset_imports=like.opset_import, ir_version=like.ir_version)


def refusals(path, feed):
    """What the provider says to each node that meets an empty tensor. The CPU computes the nodes' true inputs."""
    model = onnx.load(path)
    nodes = list(_first_turns(model.graph))
    session = _session(_model_of(nodes, model.graph.input, model).SerializeToString(), CPU)
    arrays = feed | dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))
    found, seen = [], set()
    for node in nodes:
        given = {name: np.asarray(arrays[name]) for name in node.input if name in arrays}
        kind = node.op_type, str(node.attribute), *((each.dtype, each.shape) for each in given.values())
        if node.op_type == "Loop" or kind in seen or all(each.size for each in given.values()):
            continue
        seen.add(kind)
        types = {name: onnx.helper.np_dtype_to_tensor_dtype(each.dtype) for name, each in given.items()}
        inputs = [onnx.helper.make_tensor_value_info(name, type, None) for name, type in types.items()]
        try:
            results = _session(_model_of([node], inputs, model).SerializeToString(), CUDA).run(None, given)
            assert [each.shape for each in results] == [arrays[name].shape for name in node.output if name], "shape"
        except Exception as error:  # onnxruntime's errors have no common base
            found.append(f"{node.op_type}: {str(error).strip()[-200:]}")
    return found


def main(path, *batches):
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as folder:
        load_stubs(Path(folder))
        report = placement(path, Path(folder))
    feeds = [{k: v.astype(object) if v.dtype.kind == "U" else v for k, v in np.load(each).items()} for each in batches]
    print(json.dumps(report | {"refused": [each for feed in feeds for each in refusals(path, feed)]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
