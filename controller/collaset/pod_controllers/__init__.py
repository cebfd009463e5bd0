"""The three controllers that work beside CollaSet: pod lifecycle, PodDecoration and PodTransitionRule."""
