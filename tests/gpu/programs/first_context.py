"""Tries to make the primary context, and tells what is left of it."""

from facts import failure, nvml_bytes, tell

from driver import call, cu, open_context

tell(error=failure(open_context))
tell(active=call(cu.cuDevicePrimaryCtxGetState, 0)[1], held=nvml_bytes())
