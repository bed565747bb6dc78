"""The autoscheduler "Schedopt": building the plugin, answering its requests, and its CMake package."""

from schedopt.plugin.build import cmake_dir, plugin_path

__all__ = ["cmake_dir", "plugin_path"]
