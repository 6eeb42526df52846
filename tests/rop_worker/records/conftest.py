from tests.support.pipeline_fixtures import pipeline, rop, settings  # noqa: F401
