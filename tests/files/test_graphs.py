import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noiseid.files import models
from noiseid.files.models import read_model, write_model
from noiseid.model.errors import NoiseIdError, NoiseIdWarning
from noiseid.model.model import Model

BIF = """// By hand
network wet { property "a;b" ; }
variable a { type discrete [ 2 ] { 0, 1 }; }
variable b { type discrete[3] { lo, mid, hi }; property position = (1, 2); }
variable c { type discrete [ 2 ] { no, yes }; }
probability ( a ) { table 0.25, 0.75; }
probability ( b | a ) { (1) 0.2, 0.3, 0.5; (0) 0.5, 0.5, 0; }
probability ( c | b ) { table 0.9 0.6 0.2 0.1 0.4 0.8; }
"""


def gaussian(**changes):
    cpds = {
        "a": {"coefficients": {"(Intercept)": [1]}, "variance": [1]},
        "b": {"coefficients": {"(Intercept)": [0.5], "a": [-0.1]}, "variance": [0.25]} | changes,
        "c": {"coefficients": {"b": [2]}, "variance": [0]},
    }
    return json.dumps({"nodes": list(cpds), "arcs": [["a", "b"], ["b", "c"]], "cpds": cpds})


def graphml(body, default="directed"):
    key = '<key id="d0" for="node" attr.name="name"/>'
    space = "http://graphml.graphdrawing.org/xmlns"
    return f'<graphml xmlns="{space}">{key}<graph edgedefault="{default}">{body}</graph></graphml>'


NODES = "".join(f'<node id="n{at}"><data key="d0">{name}</data></node>' for at, name in enumerate("abc"))
EDGES = '<edge source="n0" target="n1"/><edge source="n1" target="n2"/>'
CHAINS = {
    "dagitty": 'dag { bb="0,0,1,1" a [pos="1,2"] c <- b <- a }',
    "dot": '/* é */ strict digraph "G" { rankdir=LR; node [shape=box]; a:n -> b [label=<<b>x</b>>]; b -> c }',
    "dot subgraphs": "digraph { subgraph cluster_0 { a -> b } b -> subgraph { c } }",
    "dot directions": "digraph { { edge [dir=back] b -> a } b -> c; c -> a [style=invis] }",
    "dot numbered": "digraph { 0 [label=a] 1 [label=b] 2 [label=c] 0 -> 1 -> 2 }",
    "gml": 'Creator "é"\ngraph [ directed 1 node [ id 0 label "a" ] node [ id 1 label "b" ] '
    'node [ id 2 label "c" ] edge [ source 0 target 1 ] edge [ source 1 target 2 ] ]',
    "graphml": graphml(NODES + EDGES),
    "graphml nested": graphml(f'<node id="box"><graph edgedefault="directed">{NODES}{EDGES}</graph></node>'),
    "tetrad": "Graph Nodes:\na;b;c\n\nGraph Edges:\n1. a --> b dd\n2. c <-- b\n\nAmbiguous:\n<a, b, c>\n",
    "edge list": "a,b\nb,c\n",
    "edge list, spaces": "# edges\na b\nb c\n",
    "edge list, headed": "My graph\n\n;Effect;Cause;weight;\n0;b;a;0,5;\n1;c;b;1;\n",
    "edge list, arrows": "a,->,b\nc,<-,b\n",
    "matrix": ",a,b,c\nb,0,0,-0.5\na,0,1,0\nc,0,0,0\n",
    "matrix from R": '"a" "b" "c"\n"a" 0 1 0\n"b" 0 0 1\n"c" 0 0 0\n',
    "matrix with no side": "a\tb\tc\n0\t1\t0\n0\t0\t1\n0\t0\t0\n",
    "bif": BIF,
    "gaussian": gaussian(),
    "scm": "a -> b\nc := b + e_c\n",
}


@pytest.mark.parametrize("form", CHAINS)
def test_every_format_is_recognised_by_its_content(tmp_path, form):
    text, path = CHAINS[form], tmp_path / "graph.txt"
    chain = {"a": (), "b": ("a",), "c": ("b",)}
    assert read_model(text).parents == chain
    for data in text.encode("utf-8-sig"), text.replace("\n", "\r\n").encode("utf-16"), text.encode("cp1252"):
        path.write_bytes(data)
        assert read_model(str(path)).parents == chain
    (packed := tmp_path / "graph.gz").write_bytes(gzip.compress(text.encode()))
    assert read_model(packed).parents == chain


def test_dagitty_marks_groups_and_confounding():
    model = read_model('dag { h [latent] "x 1" [exposure] node [outcome]  h -> {"x 1" node}  z <-> node }')
    assert model.parents == {"h": (), "x 1": ("h",), "node": ("h",), "z": ()}
    assert (model.latent, model.exposures, model.outcomes) == ({"h"}, ("x 1",), ("node",))
    assert model.confounded == {("node", "z")}
    assert read_model('digraph { u [observed="no"]; u, v -> w }').latent == {"u"}


def test_numbered_nodes_are_told_from_a_matrix():
    chain = {"0": (), "1": ("0",), "2": ("1",)}
    assert read_model("0,1\n1,2\n").parents == read_model("0,1,0\n0,0,1\n0,0,0\n").parents == chain


def test_an_unknown_header_is_pointed_out():
    with pytest.warns(NoiseIdWarning, match="Ursache, Wirkung"):
        read_model("Ursache,Wirkung\na,b\nb,c\n")


WIDE = " ".join(f"v{at}" for at in range(3000))
REFUSED = {
    "digrph { a -> b }": "line 1, column 1",
    "dag {\n a -> }": "line 2, column 7",
    "dag { a -> b": "closing }",
    "dag { a -> b, c -> d }": "comma",
    "dag { a -> b -> a }": "cycle: . -> . -> .",
    "pag { a -> b }": "many causal graphs",
    "dag { }": "no variables",
    "dag { a -- b }": "undirected edges: a -- b",
    "digraph { a -> b [dir=both, arrowtail=odot] }": "a o-> b",
    "digraph { 0 [label=a] 1 [label=a] }": "labelled 'a'",
    "dag " + "{" * 5000 + "}" * 5000: "levels of braces",
    f"dag {{ {{{WIDE}}} -> {{{WIDE}}} }}": "5,000,000 edges",
    "Graph Nodes:\na;b\nGraph Edges:\n1. a o-o b": "undirected",
    "Graph Nodes:\na;b\nGraph Edges:\n1. a ==> b": "Line 4",
    "Graph Nodes:\na;b\nGraph Edges:\n1. a --> c": "'c', which is no node",
    CHAINS["gml"].replace("directed 1", ""): "directed 1",
    "graph [ node [": "as GML",
    graphml(NODES + EDGES, "undirected"): "undirected edges: a -- b",
    '<!DOCTYPE a [<!ENTITY b "c">]><graphml/>': "entities",
    ",a,b\na,0,1\nB,0,0\n": "Only one side .* 'B' and 'b'",
    ",a,b\na,0,yes\nb,0,0\n": "Row a, column b",
    "from,to\nage,b\nAge,c\n": "'age' and 'Age'",
    "age,sex,income\n1,f,3\n2,m,4\n": "If this is the data",
    BIF.replace("0.25", "0.5"): "of a .* do not sum to 1",
    BIF.replace("(1) 0.2, 0.3, 0.5;", ""): "b given a = 1",
    BIF.replace("(1) 0.2", "(2) 0.2"): "a level of each parent",
    BIF[:-20]: "Line 8",
    BIF[: BIF.rindex("prob")]: "no probability block for c",
    gaussian(coefficients={"c": [1]}): "arcs from a, but coefficients for c",
    gaussian(variance=[-1]): "negative",
    gaussian(variance=["1"]): "where a number belongs",
    "absent.txt": "no file absent.txt",
    "graph{1}.dot": "no file",
    ".": "folder",
}


@pytest.mark.parametrize("text", REFUSED, ids=REFUSED.values())
def test_a_bad_graph_is_refused_for_its_true_reason(text):
    with pytest.raises(NoiseIdError, match=REFUSED[text]):
        read_model(text)


def test_text_is_limited_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "MAX_TEXT", 1000)
    (tmp_path / "a.bif.gz").write_bytes(gzip.compress(b" " * 2000))
    with pytest.raises(NoiseIdError, match="1,000 bytes of text"):
        read_model(tmp_path / "a.bif.gz")


def test_a_gaussian_network_gives_exact_equations():
    _, b, c = read_model(gaussian()).mechanisms.values()
    assert (str(b), str(b.noises["e_b"]), str(c), c.noises) == (
        "-0.1*a + e_b + 1/2",
        "Normal(0, 1/2)",
        "2*b",
        {},
    )


def test_a_table_of_probabilities_is_a_mechanism():
    a, b, c = read_model(BIF).mechanisms.values()
    given, seen = {"a": np.array([1.0, 0.0, 0.0])}, np.array(["mid", "hi", "lo"], object)
    pieces = b.abduct(seen, given)
    assert (pieces.rows.tolist(), pieces.low.tolist(), pieces.high.tolist()) == ([0, 2], [0.2, 0], [0.5, 0.5])
    assert np.exp(b.log_prob(seen, given)) == pytest.approx([0.3, 0, 0.5])
    assert b.cuts(given)[0].tolist() == [0.2, 0.5]
    assert b.predict(given | {"e_b": np.array([0.6, 1.0, 0.0])}).tolist() == ["hi", "mid", "lo"]
    assert a.predict({"e_a": np.array([0.2, 0.3])}).tolist() == [0, 1]
    assert np.exp(c.log_prob(np.full(3, "yes", object), {"b": seen})) == pytest.approx([0.4, 0.8, 0.1])
    with pytest.raises(NoiseIdError, match="a takes only"):
        b.cuts({"a": np.array([2.0])})


@st.composite
def graphs(draw):
    name = st.text(st.characters(codec="utf-8") | st.sampled_from('\\"`\n {1'), min_size=1, max_size=4)
    names = draw(st.lists(name | st.sampled_from(["node", "latent", "7"]), min_size=2, max_size=5, unique=True))
    some = st.lists(st.sampled_from(names), unique=True)
    return Model(
        {name: tuple(p for p in draw(some) if p in names[:at]) for at, name in enumerate(names)},
        latent=frozenset(draw(some)),
        confounded=frozenset([tuple(sorted(names[:2]))] * draw(st.integers(0, 1))),
        exposures=(names[0],),
        outcomes=(names[-1],),
    )


@pytest.mark.parametrize("extension", ["dot", "dagitty", "txt", "scm", "nid"])
@settings(max_examples=60, derandomize=True, deadline=None)
@given(model=graphs())
def test_a_written_graph_reads_back(tmp_path_factory, extension, model):
    path = tmp_path_factory.getbasetemp() / f"round.{extension}"
    write_model(model, path)
    found = read_model(path)
    assert (found.parents, found.latent, found.confounded) == (model.parents, model.latent, model.confounded)
    assert extension == "scm" or (found.exposures, found.outcomes) == (model.exposures, model.outcomes)


@pytest.mark.parametrize("form", CHAINS)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(start=st.floats(0, 1), cut=st.integers(0, 9), junk=st.text('{}[]()"<->;,|\n 0ae', max_size=3))
@pytest.mark.filterwarnings("ignore::noiseid.model.errors.NoiseIdWarning")
def test_damage_gives_a_model_or_a_refusal_in_our_words(form, start, cut, junk):
    at = int(start * len(CHAINS[form]))
    try:
        assert read_model(CHAINS[form][:at] + junk + CHAINS[form][at + cut :] + "\n").parents
    except NoiseIdError as error:
        # Only what a library parses may be refused in that library's words.
        assert not any(f" as {title}" in str(error) for title in ("DOT", "BIF", "Tetrad", "a graph", "a model"))


def test_a_text_format_loads_only_its_own_reader():
    code = """if True:
        import sys
        from noiseid.files.models import read_model
        read_model("dag { a -> b }")
        print(sorted({"sympy", "noiseid.files.bif"} & set(sys.modules)))
        read_model("b := e_b")
        print(sorted({"pandas", "scipy", "torch", "safetensors"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["[]", "[]"]
