"""Answer each request to a model once."""

import os

# These libraries read their switches on import. The last keeps transformers from asking the hub to
# convert a model's weights. A value that the user has set stands.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
