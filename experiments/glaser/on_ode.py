"""Experiment 3, the paper's Figures 6 and 7: 10,000 Metropolis-Hastings steps on the true ODE."""

import dataclasses

from .chains import random_walk
from .setting import load_setting, setting_parser


def main(argv=None):
    options = setting_parser(__doc__).parse_args(argv)
    setting = load_setting(options)
    if options.quick:
        setting = dataclasses.replace(setting, speed=setting.speed[:5])
    return random_walk(setting, None, 4_000 if options.quick else 10_000, options, "glaser_ode")


if __name__ == "__main__":
    main()
