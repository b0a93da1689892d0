"""The `clicks` workload as a Paddle v2 script, for `pipeline convert`. The benchmark supplies the rows."""

import paddle.v2 as paddle

paddle.init(use_gpu=False, trainer_count=1)
sizes = [("words", 1000000), ("day", 7), ("slot", 7)]
inputs = [paddle.layer.data(name=name, type=paddle.data_type.sparse_binary_vector(size)) for name, size in sizes]
label = paddle.layer.data(name="label", type=paddle.data_type.dense_vector(1))

identity = paddle.activation.Linear()
features = paddle.layer.concat(input=inputs)
pairs = paddle.layer.factorization_machine(
    input=features, factor_size=16, act=identity, param_attr=paddle.attr.Param(sparse_update=True)
)
linear = paddle.layer.fc(input=features, size=1, act=identity, param_attr=paddle.attr.Param(sparse_update=True))
guess = paddle.layer.addto(input=[pairs, linear], act=paddle.activation.Sigmoid(), bias_attr=False)
cost = paddle.layer.multi_binary_label_cross_entropy_cost(input=guess, label=label)

optimizer = paddle.optimizer.AdaGrad(learning_rate=1e-3)
trainer = paddle.trainer.SGD(cost=cost, parameters=paddle.parameters.create(cost), update_equation=optimizer)
trainer.train(reader=paddle.batch(lambda: iter([]), 512))
