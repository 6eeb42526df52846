from tests.support.pipeline_fixtures import pipeline, pool, postgres, rop, settings  # noqa: F401
