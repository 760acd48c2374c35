"""From expressions and templates to OpenCL C."""
