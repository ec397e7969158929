"""Executes AMD code objects on the CPU, on top of the instruction-set emulator in a checkout of tinygrad.

The modules here supply the instructions that tinygrad (at commit a9069c17) lacks or misreads. They are our reading of
AMD's manuals, never compared with hardware, so a wrong result may be the emulator's fault. Waves run in turn from
barrier to barrier and workgroups in order, so races go unseen. Matrix products are summed in float64.
"""
