def test_green_contexts_get_blocks_and_are_waited_for(scenario):
    scenario("contexts.green", "run")
