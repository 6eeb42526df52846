from tests.support.ehr import ehr, running_ehr  # noqa: F401
from tests.support.pipeline_fixtures import pipeline, postgres, rop, settings, supervisor  # noqa: F401
