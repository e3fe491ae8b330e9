/** Forms, fields and buttons that call the API. */

import { useMutation } from "@tanstack/react-query";
import { type ComponentProps, type ReactNode, useId } from "react";

import { ErrorNotice } from "./states";

/** The values of a submitted form's fields, by name. */
export class FormValues {
  constructor(private readonly data: FormData) {}

  text(name: string): string {
    const entry = this.data.get(name);
    return typeof entry === "string" ? entry : "";
  }

  isChecked(name: string): boolean {
    return this.data.has(name);
  }

  file(name: string): File {
    return this.data.get(name) as File;
  }
}

interface FormProps<T> {
  /** The button's text. */
  action: string;
  run: (formValues: FormValues) => Promise<T>;
  onDone?: (result: T) => void;
  /** Shown below the form, once it has succeeded. */
  outcome?: (result: T) => ReactNode;
  children?: ReactNode;
}

/**
 * A form that calls `run` when it is submitted. If that fails, it shows the error and keeps the
 * fields' values.
 */
export function Form<T>({ action, run, onDone, outcome, children }: FormProps<T>): ReactNode {
  const call = useMutation({ mutationFn: run, onSuccess: (result) => onDone?.(result) });
  return (
    <>
      <form
        className="fields"
        onSubmit={(event) => {
          event.preventDefault();
          if (!call.isPending) call.mutate(new FormValues(new FormData(event.currentTarget)));
        }}
      >
        {children}
        <button className="primary" aria-busy={call.isPending}>
          {action}
        </button>
      </form>
      <ErrorNotice error={call.error} />
      {call.isSuccess && outcome?.(call.data)}
    </>
  );
}

interface ActionButtonProps<T> extends ComponentProps<"button"> {
  run: () => Promise<T>;
  onDone?: (result: T) => void;
}

/** A button that calls `run`. It is not disabled during the call, since it would lose the focus. */
export function ActionButton<T>({ run, onDone, ...button }: ActionButtonProps<T>): ReactNode {
  const call = useMutation({ mutationFn: run, onSuccess: (result) => onDone?.(result) });
  return (
    <>
      <button
        type="button"
        {...button}
        aria-busy={call.isPending}
        onClick={() => call.isPending || call.mutate()}
      />
      <ErrorNotice error={call.error} />
    </>
  );
}

interface InputProps extends ComponentProps<"input"> {
  label: string;
  suggestions?: string[];
}

export function Input({ label, suggestions, ...input }: InputProps): ReactNode {
  const id = useId();
  return (
    <div className={input.type === "checkbox" ? "check" : "field"}>
      <label htmlFor={id}>{label}</label>
      <input id={id} autoComplete="off" list={suggestions && `${id}-list`} {...input} />
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map((it) => (
            <option key={it} value={it} />
          ))}
        </datalist>
      )}
    </div>
  );
}

interface SelectProps extends ComponentProps<"select"> {
  label: string;
  options: (string | [value: string | number, text: string])[];
}

export function Select({ label, options, ...select }: SelectProps): ReactNode {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <select id={id} {...select}>
        {options.map((option) => {
          const [value, text] = typeof option === "string" ? [option, option] : option;
          return (
            <option key={value} value={value}>
              {text}
            </option>
          );
        })}
      </select>
    </div>
  );
}
