from dataclasses import replace

import gpufabric
from gpufabric.web.answer import draw
from gpufabric.web.plan_answers import serving_answer


def test_a_layout_that_its_engine_refuses_shows_the_warning_and_no_launch():
    plan = gpufabric.plan_inference("dgx-h100", "llama-3.1-8b", tp=1, top=1)
    best = plan.candidates[0]
    refused = replace(best, launch="", estimate=replace(best.estimate, warnings=("vLLM refuses this.",)))
    launched, not_launched = (
        "".join(card.html for card in draw(serving_answer(replace(plan, candidates=(each,)), ())).cards)
        for each in (best, refused)
    )
    assert "<h2>Launch</h2>" in launched
    assert "<h2>Launch</h2>" not in not_launched
    assert "vLLM refuses this." in not_launched
