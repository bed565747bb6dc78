"""Has an editable install put SchedoptConfig.cmake where CMake looks for it. All else is in pyproject.toml."""

from setuptools import Distribution, setup


class WithData(Distribution):
    has_data = Distribution.has_data_files  # An editable install asks by this name, which setuptools itself lacks.


setup(distclass=WithData)
