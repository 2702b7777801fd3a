// A Plotly figure. The library is large, so the page is drawn first and only pages with charts load it.
(function (keelwatch) {
  "use strict";
  const { createElement: h, useContext, useEffect, useRef } = React;

  const CONFIG = { displayModeBar: false, showTips: false, showAxisDragHandles: false, doubleClick: "reset" };
  let loading;

  keelwatch.loadPlotly = loadPlotly;
  function loadPlotly(src) {
    return (loading ??= new Promise((onload) => {
      const onerror = () => (loading = undefined);
      document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
    }));
  }

  // Plotly cannot read CSS variables, and the stylesheet's are pairs for light and dark.
  function themed(figure, element) {
    const probe = element.parentElement;
    const known = { "var(--font)": getComputedStyle(probe).fontFamily };
    function resolve(variable) {
      probe.style.outlineColor = variable;
      return getComputedStyle(probe).outlineColor;
    }
    const isVariable = (value) => typeof value === "string" && /^var\(--[a-z0-9-]+\)$/.test(value);
    return JSON.parse(figure, (_, value) => (isVariable(value) ? (known[value] ??= resolve(value)) : value));
  }

  function listen(element, go, setsPeriod) {
    const inUtc = (time) => `${time.replace(" ", "T").slice(0, 19)}${time.length > 13 ? "Z" : ""}`;
    element.on("plotly_clickannotation", ({ annotation }) => annotation.name && go(annotation.name));
    element.on("plotly_click", ({ points }) => {
      const url = points.map((point) => point.data.meta?.urls[point.pointIndex]).find(Boolean);
      if (url) go(url);
    });
    element.on("plotly_relayout", (change) => {
      if (!setsPeriod || !change["xaxis.range[0]"]) return;
      const url = new URL(location);
      url.searchParams.set("since", inUtc(change["xaxis.range[0]"]));
      url.searchParams.set("until", inUtc(change["xaxis.range[1]"]));
      go(url);
    });
  }

  function Chart({ figure, label, setsPeriod }) {
    const { go, view, plotly } = useContext(keelwatch.Context);
    const ref = useRef();
    const text = JSON.stringify(figure);

    useEffect(() => {
      const element = ref.current;
      let isCurrent = true;
      async function plot() {
        await loadPlotly(plotly);
        if (!isCurrent) return;
        const { data, layout } = themed(text, element);
        const isNew = !element.on;
        // On a touch screen, a drag has to scroll the page. uirevision keeps the zoom across refreshes.
        const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
        Plotly.react(element, data, { ...layout, dragmode, uirevision: view.url }, CONFIG);
        if (isNew) listen(element, go, setsPeriod);
      }
      plot();
      const scheme = matchMedia("(prefers-color-scheme: dark)");
      scheme.addEventListener("change", plot);
      addEventListener("keelwatch-theme", plot);
      return () => {
        isCurrent = false;
        scheme.removeEventListener("change", plot);
        removeEventListener("keelwatch-theme", plot);
      };
    }, [text, view.url]);

    useEffect(() => {
      const element = ref.current;
      const sizes = new ResizeObserver(() => {
        const drawn = element.querySelector(".main-svg");
        const fits = drawn?.clientWidth === element.clientWidth && drawn?.clientHeight === element.clientHeight;
        if (drawn && !fits && element.isConnected) Plotly.Plots.resize(element);
      });
      sizes.observe(element);
      return () => {
        sizes.disconnect();
        window.Plotly?.purge(element);
      };
    }, []);

    return h("div", { className: "canvas", role: "img", "aria-label": label }, h("div", { ref, className: "plot" }));
  }

  keelwatch.parts.Chart = Chart;
})((window.keelwatch ??= { parts: {} }));
