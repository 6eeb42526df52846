from tests.support.pipeline_fixtures import pipeline, postgres, rop, settings, supervisor  # noqa: F401
