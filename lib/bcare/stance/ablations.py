"""Going: use `baselines`."""

from bcare.stance import baselines

PART, record, panel = baselines.ABLATIONS, baselines.record_ablations, baselines.panel
