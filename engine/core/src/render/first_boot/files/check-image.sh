#!/bin/bash
# Fails unless a prebuilt image holds all that would be downloaded. usage: check-image VERSION PACKAGE[=VERSION]...
set -euo pipefail

version=$1
lacking=()

read -r _ _ found _ < <(/usr/local/bin/rke2 --version 2>/dev/null) || true
[[ ${found:-} == "$version" ]] || lacking+=("RKE2 $version under /usr/local (it has ${found:-none})")
for package in "${@:2}"; do
  "${0%/*}/install-packages" --check "$package" || lacking+=("the package $package")
done

((${#lacking[@]})) || exit 0
printf 'the image lacks %s\n' "${lacking[@]}" >&2
echo 'with image_prebuilt nothing is downloaded: choose another image or rke2_version, or remove that setting' >&2
exit 1
