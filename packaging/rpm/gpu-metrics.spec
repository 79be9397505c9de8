# packaging/build-rpm lays the files out, and defines the macros that are not defined here.

# The libraries are their makers' builds, so nothing is stripped, compiled or rewritten.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%global _buildhost localhost
%global _binary_filedigest_algorithm 8
%global clamp_mtime_to_source_date_epoch 1
%global use_source_date_epoch_as_buildtime 1
# Only the compiled libraries are searched for what they need. They are private.
%global __requires_exclude ^python
%global __requires_exclude_from ^/usr/(bin|share)/
AutoProv: no

Name: gpu-metrics
Version: %{our_version}
Release: %{our_release}
Summary: Per-job GPU accounting for Slurm and Flux
# That of gpu-metrics, and those of the libraries in /usr/share/doc/gpu-metrics/third-party.txt.
License: Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND MIT AND MPL-2.0 AND PSF-2.0 AND ZPL-2.1
Group: Applications/System
Packager: %{maintainer}
Requires: /usr/bin/python%{our_python} coreutils findutils grep sed util-linux
Requires(posttrans): /usr/bin/python%{our_python} coreutils findutils grep
Requires(preun): /usr/bin/python%{our_python} coreutils grep
Suggests: gcc slurm-devel

%description
%(cat "%{checkout}/packaging/description")

%install
cp -a "%{staged}/usr" "%{buildroot}"

# Not %%post, which runs while the files that only the older release had are still there.
%posttrans -p /usr/lib/gpu-metrics/libexec/activate

%preun
# The number of versions that will be left, which is 1 in an upgrade.
if [ "$1" = 0 ]; then
    /usr/lib/gpu-metrics/libexec/deactivate || exit 1
fi

%files
%defattr(-, root, root, -)
/usr/bin/gpu-metrics
/usr/lib/gpu-metrics
/usr/share/gpu-metrics
/usr/share/man/man1/*
# Shared with each shell's own package, which may not be installed.
/usr/share/bash-completion
/usr/share/fish
/usr/share/zsh
%dir /usr/share/doc/gpu-metrics
%license /usr/share/doc/gpu-metrics/LICENSE
%license /usr/share/doc/gpu-metrics/third-party.txt
%doc /usr/share/doc/gpu-metrics/*.md
%doc /usr/share/doc/gpu-metrics/docs
%doc /usr/share/doc/gpu-metrics/etc

%changelog
* %{build_day} %{maintainer} - %{our_version}-%{our_release}
- See CHANGELOG.md.
