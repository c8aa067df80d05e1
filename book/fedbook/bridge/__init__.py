"""Part III's experiments, which carry the theory of Part I over to real text.

Chapter 18 uses text_pool, closed_forms, fine_tuning and gap_curves; chapter 19
topic_pool, messages and voting; both embedding; and chapter 20 pac_bayes.
"""
