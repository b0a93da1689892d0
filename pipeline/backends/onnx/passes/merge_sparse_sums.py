"""Sums several tables over one sparse value in one node, so that they share its branch and the work on its counts."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import replace_nodes
from pipeline.backends.onnx.reductions import TableRows

MOST_TABLES = 8  # in one node, as each of its branches holds the nodes of every table


def merge_sparse_sums(model: ir.Model) -> None:
    groups: dict[Any, list[ir.Node]] = defaultdict(list)
    for node in model.graph.all_nodes():
        if node.op_type == "ReduceRows":
            [rows] = OnnxOps(model).read(node).arguments
            # A table that is computed may not exist yet where the first node stands.
            if isinstance(rows, TableRows) and rows.tables[0].array is not None:
                groups[node.graph, rows.ids, rows.lengths, rows.values].append(node)
    for group in groups.values():
        for start in range(0, len(group), MOST_TABLES):
            nodes = group[start : start + MOST_TABLES]
            ops = OnnxOps(model, before=nodes[0])
            merged = [ops.read(node).arguments[0] for node in nodes]
            tables = tuple(rows.tables[0] for rows in merged)
            with_squares = tuple(rows.with_squares[0] for rows in merged)
            replace_nodes(nodes, ops.reduce_rows(replace(merged[0], tables=tables, with_squares=with_squares)))
