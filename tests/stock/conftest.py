from audioseal_fixtures import empty_caches, marked, standin, standin_folder  # noqa: F401
