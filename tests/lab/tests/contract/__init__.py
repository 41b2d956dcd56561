"""What rke2w relies on in RKE2. The same tests run on the lab's stand-in and on RKE2 itself.

They share one cluster and run in order: each leaves it as the next expects it.
See docs/development/lab-standin.md.
"""
