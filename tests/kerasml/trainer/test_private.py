"""The private attributes that we set. If one moves, reading it fails by itself, but setting it does not."""

import keras
import numpy as np
import pytest
from keras.src.losses import loss as loss_module

from kerasml import _private
from tests.kerasml.trainer.cases import network


def test_a_second_compile_forgets_the_first():
    model = network()
    model.compile(loss="mse", metrics=["mae"])
    assert len(model.metrics) == 2
    _private.forget_compilation(model)
    assert len(model.metrics) == 1
    with pytest.raises(ValueError, match="No loss"):
        model.compute_loss(None, np.ones((1, 2)), np.ones((1, 2)))


def test_a_py_dataset_s_order_follows_the_epoch():
    class Numbers(keras.utils.PyDataset):
        def __len__(self):
            return 20

        def __getitem__(self, index):
            return (np.array([index]),)

    def order(epoch):
        adapter = _private.data_adapter(Numbers(), None, None, shuffle=True)
        _private.set_adapter_epoch(adapter, epoch)
        return [batch[0].item() for batch in adapter.get_numpy_iterator()]

    assert order(1) == order(1) != order(2)


def test_keras_is_put_back_after_a_replica_is_traced():
    before, optimizer = dict(vars(loss_module)), keras.optimizers.SGD()
    reduce_gradients = optimizer._all_reduce_sum_gradients
    with pytest.raises(InterruptedError), _private.single_device_semantics([optimizer], lambda: 0.25):
        assert float(keras.losses.MeanAbsoluteError("sum")(np.zeros((2, 1)), np.ones((2, 1)))) == 8
        raise InterruptedError
    assert vars(loss_module) == before and optimizer._all_reduce_sum_gradients == reduce_gradients
