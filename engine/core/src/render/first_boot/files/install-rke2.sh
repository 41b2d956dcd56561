#!/bin/bash
# Installs a release of RKE2 under /usr/local, and starts nothing. With `stage` it only downloads,
# so that a later run needs no network. usage: install-rke2 VERSION [stage|install]
set -euo pipefail

version=$1 verb=${2:-install}
binary=/usr/local/bin/rke2
record=/var/lib/rke2w/rke2-version
images=/var/lib/rancher/rke2/agent/images
# On the file systems that they are for, so that each file arrives by a rename.
work=/usr/local/.rke2w-install
staged=/usr/local/.rke2w-staged/$version
staged_images=/var/lib/rancher/rke2/.rke2w-staged/$version

# shellcheck source=/dev/null
[[ ! -e /etc/rke2w/egress.conf ]] || . /etc/rke2w/egress.conf
release=${RKE2_MIRROR:-https://github.com/rancher/rke2/releases/download}/${version//+/%2B}
[[ -z ${RKE2_MIRROR_CA:-} ]] || export CURL_CA_BUNDLE=$RKE2_MIRROR_CA

case $(uname -m) in
  x86_64) arch=amd64 ;;
  aarch64) arch=arm64 ;;
  *) echo "RKE2 has no build for $(uname -m): choose an amd64 or arm64 flavor" >&2; exit 1 ;;
esac

is_wanted() { [[ $("$1" --version 2>/dev/null) == "rke2 version $version "* ]]; }

stage_release() {
  local archive=rke2.linux-$arch.tar.gz expected

  trap 'rm -rf "$work"' EXIT
  rm -rf "$work" "${staged%/*}" "${staged_images%/*}"
  mkdir -p "$work/tree" "${staged%/*}"
  [[ -z ${RKE2_MIRROR_IMAGES:-} ]] || "${0%/*}/install-images" "$release" "$arch" "$staged_images"
  "${0%/*}/download" "$release/sha256sum-$arch.txt" "$work/sums"
  "${0%/*}/download" "$release/$archive" "$work/$archive"
  expected=$(awk -v name="$archive" '$2 == name { print $1 }' "$work/sums")
  if [[ $(sha256sum <"$work/$archive") != "$expected  -" ]]; then
    echo "$archive does not match the checksum that RKE2 $version publishes, so it was not installed" >&2
    exit 1
  fi

  tar --extract --gzip --no-same-owner --file "$work/$archive" --directory "$work/tree"
  is_wanted "$work/tree/bin/rke2" || { echo "$archive holds no working RKE2 $version" >&2; exit 1; }
  sync --file-system "$work"
  mv -T "$work/tree" "$staged"
}

install_staged() {
  local file

  # From here on, an RKE2 that runs is behind its files.
  [[ ! -e $binary ]] || install -D -m 644 /dev/null /run/rke2w/needs-restart
  if [[ -d $staged_images ]]; then
    mkdir -p "$images"
    find "$staged_images" -type f -exec mv -f --target-directory "$images" {} +
  fi
  # The binary goes last, as it is the sign that the rest is there.
  while IFS= read -rd '' file; do
    mkdir -p "$(dirname "/usr/local/$file")"
    mv -f "$staged/$file" "/usr/local/$file"
  done < <(find "$staged" ! -type d ! -path "$staged/bin/rke2" -printf '%P\0')
  mkdir -p "${binary%/*}"
  mv -f "$staged/bin/rke2" "$binary"
  rm -rf "${staged%/*}" "${staged_images%/*}"
}

if ! is_wanted "$binary"; then
  [[ -e $staged/bin/rke2 ]] || stage_release
  [[ $verb != stage ]] || exit 0
  install_staged
elif [[ ${RKE2_MIRROR_IMAGES:-} && -z ${PREBUILT:-} ]]; then
  "${0%/*}/install-images" "$release" "$arch"
fi
systemctl daemon-reload

# Spares each inspection a run of the binary. It holds while both have the same time.
mkdir -p "${record%/*}"
echo "$version" >"$record"
touch --reference "$binary" "$record"
