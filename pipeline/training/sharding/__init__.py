"""`train.shard`: large weights, with their optimiser state, split along their first axis across processes."""

from pipeline.training.sharding.network import ShardedNetwork, serving_other_processes, sharded_rows

__all__ = ["ShardedNetwork", "serving_other_processes", "sharded_rows"]
