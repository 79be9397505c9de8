# Builds the plugin on its own, for node images and login nodes:
#   make SLURM_PREFIX=/opt/slurm
#   make SLURM_PREFIX=/opt/slurm install DESTDIR=/path/to/image
# Each major release of Slurm needs its own build.
SLURM_PREFIX ?= /usr
LIBDIR ?= /usr/local/lib/gpu-metrics
CFLAGS ?= -O2 -Wall -Wextra

SOURCES = plugin.c spec.c closing.c hint.c

# Phony, because the same sources are built against one Slurm after another.
.PHONY: spank_gpu_metrics.so install clean

spank_gpu_metrics.so:
	@test -f "$(SLURM_PREFIX)/include/slurm/spank.h" || \
	    { echo "no include/slurm/spank.h under $(SLURM_PREFIX): set SLURM_PREFIX" >&2; exit 1; }
	$(CC) $(CFLAGS) -I"$(SLURM_PREFIX)/include" @flags.txt $(LDFLAGS) -o $@ $(SOURCES)

install: spank_gpu_metrics.so
	install -D -m 755 $< "$(DESTDIR)$(LIBDIR)/$<"

clean:
	rm -f spank_gpu_metrics.so
