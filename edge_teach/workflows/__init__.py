"""The public functions, one to a file: each chains stages, measures them and writes the run.

Their parts are in the subpackages. All of them write their results through ``saving``.
"""
