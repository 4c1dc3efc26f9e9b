"""Every use of a private Keras or TensorFlow attribute. Tests fail when one of them moves."""

from typing import Any

import keras


class OptimizerHooks(keras.optimizers.Optimizer):
    """Public names for the parts of a Keras optimizer that ours need."""

    decouples_weight_decay = True  # If False, Keras leaves `weight_decay` to `update_step`.

    def prepare_step(self, learning_rate: Any) -> Any:
        """What `update_step` receives in place of the rate. Computed once a step, not once a variable."""
        return learning_rate

    def built_for(self) -> list[keras.Variable]:
        """The variables that `build` was given."""
        return self._trainable_variables

    def index_of(self, variable: Any) -> int:
        """The place of a variable in `built_for()`."""
        return self._get_variable_index(variable)

    def decays(self, variable: Any) -> bool:
        """Whether `exclude_from_weight_decay` has left the variable in."""
        return self._use_weight_decay(variable)

    def _backend_update_step(self, grads: Any, trainable_variables: Any, learning_rate: Any) -> None:
        super()._backend_update_step(grads, trainable_variables, self.prepare_step(learning_rate))

    def _apply_weight_decay(self, variables: Any) -> None:
        if self.decouples_weight_decay:
            super()._apply_weight_decay(variables)
