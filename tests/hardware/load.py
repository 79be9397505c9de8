"""A known load on the first visible GPU, through the CUDA driver alone.

Usage: load.py SECONDS DUTY MIB. Prints the seconds that its kernels ran, by the host's clock.
"""

import ctypes
import sys
import time

PERIOD_S = 1.0
# One thread spins until the GPU's nanosecond timer has moved on by the argument.
SPIN_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 length_ns) {
    .reg .u64 %until, %now;
    .reg .pred %early;
    ld.param.u64 %until, [length_ns];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %until;
    @%early bra again;
    ret;
}
"""


def main(seconds, duty, mib):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        status = getattr(cuda, name)(*arguments)
        if status:
            sys.exit(f"{name} failed with CUDA error {status}")

    device, memory = ctypes.c_int(), ctypes.c_uint64()
    context, module, spin = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(int(mib) << 20))
    call("cuModuleLoadData", ctypes.byref(module), SPIN_PTX)
    call("cuModuleGetFunction", ctypes.byref(spin), module, b"spin")
    length_ns = ctypes.c_uint64(int(duty * PERIOD_S * 1e9))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(length_ns))

    busy_s = 0
    for _ in range(round(seconds / PERIOD_S)):
        began_s = time.monotonic()
        call("cuLaunchKernel", spin, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")
        busy_s += time.monotonic() - began_s
        time.sleep(max(began_s + PERIOD_S - time.monotonic(), 0))
    print(busy_s)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
