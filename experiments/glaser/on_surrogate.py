"""Experiment 4, the paper's Figures 8 and 9: 1,000,000 steps on the order-3 surrogate from 111 runs."""

from .chains import random_walk
from .setting import fit_surrogate, load_setting, setting_parser


def main(argv=None):
    options = setting_parser(__doc__).parse_args(argv)
    setting, steps = load_setting(options), 20_000 if options.quick else 1_000_000
    return random_walk(setting, fit_surrogate(setting), steps, options, "glaser_surrogate")


if __name__ == "__main__":
    main()
