"""Print, as JSON, the default of each attribute of each protobuf operator in the installed Paddle."""

import json

from paddle.base import core, framework

defaults = {}
for operator in framework.get_all_op_protos():
    extra = core.get_op_extra_attrs(operator.type)  # the switches for oneDNN, cuDNN and fusions
    defaults[operator.type] = {**extra, **core.get_op_attrs_default_value(operator.type.encode())}
print(json.dumps(defaults, default=lambda scalar: scalar.value()))
